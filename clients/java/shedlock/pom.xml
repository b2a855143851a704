<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>beehive</groupId>
    <artifactId>beehive-parent</artifactId>
    <version>0.3.0</version>
  </parent>
  <artifactId>beehive-shedlock</artifactId>
  <description>A ShedLock LockProvider on PostgreSQL's beehive extension</description>

  <properties>
    <shedlock.version>6.6.1</shedlock.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>net.javacrumbs.shedlock</groupId>
      <artifactId>shedlock-core</artifactId>
      <version>${shedlock.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>tests</id>
      <activation>
        <property>
          <name>tests.directory</name>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>net.javacrumbs.shedlock</groupId>
          <artifactId>shedlock-test-support</artifactId>
          <version>${shedlock.version}</version>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>net.javacrumbs.shedlock</groupId>
          <artifactId>shedlock-spring</artifactId>
          <version>${shedlock.version}</version>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>net.javacrumbs.shedlock</groupId>
          <artifactId>shedlock-provider-jdbc-template</artifactId>
          <version>${shedlock.version}</version>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>org.springframework.boot</groupId>
          <artifactId>spring-boot-starter-jdbc</artifactId>
          <scope>test</scope>
          <exclusions>
            <exclusion>
              <groupId>org.springframework.boot</groupId>
              <artifactId>spring-boot-starter-logging</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
